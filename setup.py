"""Installs trainers/, datasets/, configs/ and scripts/ inside the `vlprompt` package.

CoOp checkouts and Hugging Face own the top-level names, so nothing may be installed under them.
"""

from setuptools import find_packages, setup

PLUGINS = {f"vlprompt.{name}": name for name in ("trainers", "datasets", "configs", "scripts")}

setup(
    packages=[*find_packages("src"), *PLUGINS],
    package_dir={"vlprompt": "src/vlprompt", **PLUGINS},
    package_data={
        "vlprompt": ["py.typed"],
        "vlprompt.configs": ["*.yaml", "*/*.yaml", "*/*/*.yaml", "*/*/*/*.yaml"],
        "vlprompt.report": ["*.csv"],
        "vlprompt.config": ["*.json"],
        "vlprompt.runs": ["*.json"],
        "vlprompt.scripts": ["*.sh"],
    },
    include_package_data=False,
)
