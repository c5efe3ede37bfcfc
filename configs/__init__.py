"""The bundled configs, installed as `gpjax_pde.configs` for `gpjax-pde example`."""
