import re

import equinox as eqx
import jax
import numpy as np
import pytest
import sympy

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.equations.parsing import Parser
from gpjax_pde.models.formulas import Scope

PARSER = Parser(["x", "t"], ["u", "v"], {})
VALUES = {"a": 0.7, "lambda": 1.3}
SCOPE = Scope(VALUES, [0.0, -1.0])
x, t = sympy.symbols("x t")
FIELDS = {"u": sympy.sin(x + 2 * t), "v": sympy.exp(x * t / 3)}


@pytest.mark.parametrize(
    ("text", "operator"),
    [
        (
            "-a * diff(u, x, 2) + lambda * diff(u, t) + 2 * u",
            -0.7 * gp.Derivative(0, 2) + 1.3 * gp.Derivative(1) + 2,
        ),
        ("delay(diff(u, x, t), a)", gp.Shift(1, -0.7) @ (gp.Derivative(1) @ gp.Derivative(0))),
        ("u - response(u, t, a)", gp.Identity() - gp.Response(0.7, axis=1, start=-1.0)),
    ],
)
def test_strings_build_the_objects_of_the_python_algebra(text, operator):
    assert eqx.tree_equal(SCOPE.operators(PARSER.expression(text)), {"u": operator})


def random_known(random):
    return [
        ("a", 0.7),
        ("(-lambda / 2)", -0.65),
        ("sin(a * x + t)", sympy.sin(0.7 * x + t)),
        ("(2 + x**2)", 2 + x**2),
        ("diff(exp(-t) * x, t)", -sympy.exp(-t) * x),
    ][random.integers(5)]


def random_expression(random, depth):
    """Return the text of a linear expression, and its value for `FIELDS`."""
    if depth == 0:
        return list(FIELDS.items())[random.integers(2)]
    (A, a), (B, b) = (random_expression(random, each) for each in (depth - 1, depth // 2))
    K, k = random_known(random)
    return [
        (f"({A} - {K} * {B})", a - k * b),
        (f"({K} + {A}) * {K}", (k + a) * k),
        (f"(-({A}) / (3 + cos(x)))", -a / (3 + sympy.cos(x))),
        (f"diff({A} + {K}, x, t)", (a + k).diff(x, t)),
        (f"delay({A}, t, a)", a.subs(t, t - 0.7)),
        (f"shift({A}, x, 0.25)", a.subs(x, x + 0.25)),
    ][random.integers(6)]


@pytest.mark.parametrize("seed", range(15))
def test_random_expressions_match_sympy(seed):
    text, exact = random_expression(np.random.default_rng(seed), 3)
    node = PARSER.expression(text)

    @jax.jit
    def value(point):
        source = SCOPE.known(node.source()) if node.source() else 0.0
        total = source(point) if callable(source) else source
        for name, operator in SCOPE.operators(node).items():
            field = sympy.lambdify([x, t], FIELDS[name], "jax")
            total += operator(lambda p, field=field: field(p[0], p[1]))(point)
        return total

    assert value(np.array([-0.6, 0.9])) == pytest.approx(float(exact.subs({x: -0.6, t: 0.9})))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "is not allowed"),
        ("u * __import__('os')", "no function '__import__'"),
        ("u.real", "`u.real` is not allowed"),
        ("[u for u in x]", "is not allowed"),
        ("u * 9**9**9**9", "huge power"),
        ("u * x**1000000", "huge power"),
        ("u * (1e200 * 1e200)", "not a finite"),
        ("u * " + "9" * 400, "not a finite"),
        ("u * (-1)**0.5", "not a finite"),
        ("u / 0", "divides by zero"),
        ("(" * 500 + "u" + ")" * 500, "not an expression"),
        ("-" * 3000 + "u", "nested|not an expression"),
        ("u + " * 1001 + "u", "characters"),
        ("diff(u, x, 1000000)", "over 8 derivatives"),
        ("a * u * diff(u, x)", r"`a \* u \* diff\(u, x\)` is nonlinear"),
        ("u * v", "nonlinear"),
        ("x + sin(u)", r"`sin\(u\)` is nonlinear"),
        ("a / u", "nonlinear"),
        ("u**2", "nonlinear"),
        ("dif(u, x)", "no function 'dif'. Did you mean 'diff'"),
        ("u(x, t - 1)", "for a delay"),
        ("diff(u, y)", "axis among x, t"),
        ("diff(u, x, 1.5)", "not of the form"),
        ("delay(u, t, x)", "varies"),
        ("response(response(u, a), a)", "another field"),
        ("a * u_xx", "write a derivative"),
        ("u * x^2", r"with `\*\*`"),
        ("u * e**x", r"write exp"),
        ("2 u", "every product"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_expression_is_refused_by_name(text, message):
    with pytest.raises(ValueError, match=message):
        PARSER.expression(text)


def test_names_cannot_build_an_expression_past_the_limits():
    for template, message in (("a + a", "operations"), ("-" * 60 + "a", "nested")):
        parser = Parser(["x"], ["u"], defined := {"a": PARSER.expression("u")})
        with pytest.raises(ValueError, match=message):
            [defined.update(a=parser.expression(template)) for _ in range(30)]


def test_any_text_is_parsed_or_refused():
    random = np.random.default_rng(0)
    words = [
        *"uvxta()()+-*/,.=2 #\n'[]:\0",
        "**",
        "diff(",
        "delay(",
        "sin(",
        "1e308",
        "lambda",
        "if",
    ]
    outcomes = set()
    for _ in range(3000):
        try:
            outcomes.add(type(PARSER.expression("".join(random.choice(words, random.integers(7))))))
        except ValueError:
            outcomes.add(ValueError)
    assert len(outcomes) == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.kind=equation", "Did you mean 'equations'"),
        ("model.outputs.flux=u.real", r"outputs.flux: `u.real`"),
        ("model.outputs.flux=D", "has no field"),
        ("model.outputs.flux=amplitude * u", "reserved"),
        ("model.outputs.temperature=flux + u", "before it is defined"),
        ('model.constraints=[{equation="u"}]', "constraint 1: write it with one `=`"),
        ('model.constraints=[{equation="u = 0", at={y=0}}]', "no axis 'y'"),
        ('model.constraints=[{equation="u = 0", at={x=4}}]', "outside the domain"),
        ('model.constraints=[{equaton="u = 0"}]', "constraints.1.equaton. Did you mean 'equation'"),
        ('model.fields=["u", "w"]', "no equation uses 'w'"),
        ('model.axes=["a", "b", "c", "x", "t"]', "at most 4"),
        ("model.kernel=matern25", "'matern25' is unknown.*matern52"),
        ("model.kernel=matern32", r'constraint 1. takes 2 derivative\(s\) along x.*"matern52"'),
        ("model.kernel=rbf(x) * periodic(t)", "period_t is missing"),
        ("model.domain={x=[0, 3]}", "must give every axis; add t"),
        ("data.simulate.solution.temperature=k * x", "'k' has no value"),
        ("data.simulate.solution.temperature=log(x - 1)", "not finite"),
        ("parameters.k=1.0", "no such parameter"),
    ],
)
def test_a_bad_config_exits_2_with_its_key(root, tmp_path, capsys, setting, message):
    config = str(root / "configs/heat.toml")
    assert main(["run", config, "--set", setting, "--out", str(tmp_path)]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "\N{THIN SPACE}", "\N{ZERO WIDTH SPACE}"])
def test_typographic_characters_parse_as_ascii(space):
    text = "diff(u, t) = \N{MINUS SIGN}a\N{MIDDLE DOT}u \N{EN DASH} 1e\N{MINUS SIGN}3"
    assert PARSER.equation(text.replace(" ", space)) == PARSER.equation("diff(u, t) = -a*u - 1e-3")


def test_nonlinear_term_error_names_term_and_limitation():
    message = r"^`u \* v` is nonlinear; only equations that are linear in the fields are supported$"
    with pytest.raises(ValueError, match=message):
        PARSER.equation("diff(u, t) = u * v + 1")
