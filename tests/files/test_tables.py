import numpy as np
import oracles
import pytest

from gpjax_pde.errors import InputError
from gpjax_pde.files.tables import read_table

HEADER = "x,t,output,value,variance\n"
CLEAN = HEADER + "0,1,protein,2.5,0.25\n3,4,mRNA,-1e-3,4\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, ("x", "t"), ("protein", "mRNA"))

    return read


def numbers(table):
    return {
        name: np.column_stack([rows.points, rows.values, rows.variances]).tolist()
        for name, rows in table.data.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        ' X , T ,Output,VALUE,Variance\n"0", 1 , PROTEIN ,2.5,.25\n\n,,,,\n3,4,mrna,-1E-3,4',
        "note,sd,value,output,t,x,\nfine,0.5,2.5,protein,1,0,\n,2,-0.001,mRNA,4,3,\n",
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        '"Knirps, by x and t"\n\n' + CLEAN,
        HEADER + '0,1,protein,"2,5","0,25"\n3,4,mRNA,"-0,001",4\n',
        CLEAN + "5,5,mRNA,,\n6,6,protein,NA,1\n",
    ],
)
def test_forms_of_one_table(read, text):
    assert numbers(read(text)) == {"protein": [[0, 1, 2.5, 0.25]], "mRNA": [[3, 4, -1e-3, 4]]}


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_come_back_to_the_last_digit(read, seed):
    random = np.random.default_rng(seed)
    table = oracles.waves(30, seed=seed).sample(frac=1, random_state=seed)
    table["value"] *= 10.0 ** random.integers(-12, 12, 30)
    found = numbers(read(table[random.permutation(table.columns)].to_csv(index=False)))
    for name, rows in table.groupby("output"):
        assert found[name] == rows.drop(columns="output").to_numpy().tolist()


def test_what_is_left_out_is_reported(read):
    table = read("x,t,output,value,gene\n0,1,protein,2,a\n\n1,1,protein,,a\n")
    assert "gene" in table.warnings[0]
    assert "1 row(s) with no value: line 4" in table.warnings[1]
    assert table.unknown_noise == ("protein",)


def test_one_output_may_have_variances_and_the_other_none(read):
    assert read(HEADER + "0,1,protein,2.5,0.25\n3,4,mRNA,1,\n").unknown_noise == ("mRNA",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",t,", ",time,"), "line 1: there is no column 't'"),
        (CLEAN.replace(",", "|"), "line 1: there is no column 'x'"),
        ("A title\n\n" + CLEAN + "1,2,mRNA,high,1\n", "line 6, column 'value': 'high'"),
        ("x;t;output;value\n1;2;mRNA;1,250\n", "line 2, column 'value': '1,250' may have decimals"),
        ("x;t;output;value\n1;2;mRNA;1.250\n", "line 2, column 'value': '1.250' may have decimals"),
        ("x;t;output;value\n0,5;2;mRNA;1.250\n", "line 2, column 'value': '1.250' has a point"),
        (CLEAN.replace("variance", "varience"), "'varience' looks like the noise"),
        (CLEAN.replace("variance", "value"), "two columns are named 'value'"),
        ("x,t,output,value,variance,sd\n0,1,mRNA,1,1,1\n", "both 'variance' and 'sd'"),
        (CLEAN + "\n1,2,mRNA,high,1\n", "line 5, column 'value': 'high'"),
        (CLEAN + "1,,mRNA,1,1\n", "line 4, column 't'"),
        (CLEAN + "inf,2,mRNA,1,1\n", "line 4, column 'x'"),
        (CLEAN + '1,2,mRNA,"1,5",1\n', "line 4, column 'value': '1,5'"),
        (HEADER + "1,2,mRNA,1,5,1\n", "line 2"),
        (CLEAN + "1,2,protien,1,1\n", "line 4, column 'output'.*Did you mean 'protein'"),
        (CLEAN + "1,2,mRNA,1,-2\n", "line 4, column 'variance': -2.0 is negative"),
        (CLEAN + "1,2,mRNA,1\n", "line 4, column 'variance': empty"),
        (CLEAN + "1,2,mRNA,1,0\n1,2,mRNA,2,0\n", "lines 4, 5: .* zero variance"),
        (HEADER, "no row has a value"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_tables_are_refused_by_place(read, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(text)
