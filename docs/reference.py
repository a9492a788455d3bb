"""Build the API reference in build/api/ from the docstrings. Any warning is an error."""

import warnings
from pathlib import Path
from pkgutil import iter_modules

import pdoc

import ujax

FOLDER = Path("build", "api")

# pdoc reads a package's dictionary and __all__, which lack whatever loads on first use.
for package in (ujax, ujax.data):
    vars(package).update({name: getattr(package, name) for name in dir(package)})
ujax.__all__ = [*ujax._NAMES, *(module.name for module in iter_modules(ujax.__path__))]
ujax.data.__all__ = dir(ujax.data)
ujax.plot.__all__ += ["maps", "mixtures"]
# It also leaves out what a module imports, and a map's read-outs have a file of their own.
ujax.som.__all__ = [
    name
    for name, value in vars(ujax.som).items()
    if not name.startswith("_") and getattr(value, "__module__", "").startswith(ujax.som.__name__)
]

ujax.__doc__ += "\n| Import | Covers |\n|---|---|\n"
for name, path in ujax._MODULES.items():
    link, summary = path.replace(".", "/"), getattr(ujax, name).__doc__.splitlines()[0]
    ujax.__doc__ += f"| [from ujax import {name}]({link}.html) | {summary} |\n"

pdoc.render.configure(docformat="google", footer_text=f"ujax {ujax.__version__}")
with warnings.catch_warnings(record=True) as caught:
    # Optax's state type refers to itself by a name that only its own module can resolve.
    warnings.filterwarnings("ignore", "Error parsing type annotation .*ArrayTree")
    pdoc.pdoc("ujax", output_directory=FOLDER)
if caught:
    raise SystemExit("\n".join(str(warning.message) for warning in caught))
print(f"wrote {FOLDER / 'index.html'}")
