"""`python -m gpjax_pde` is the `gpjax-pde` command."""

from gpjax_pde.cli import main

raise SystemExit(main())
