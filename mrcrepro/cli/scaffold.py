"""Distribution for courses: copies of the notebooks and the profiles."""

from pathlib import Path

from mrcrepro.cli import course
from mrcrepro.errors import InputError
from mrcrepro.utils import paths
from mrcrepro.utils.files import atomic_write


def copy_notebooks(output_directory: Path, *, remove_solutions: bool) -> None:
    """Copy `notebooks/`, `params/` and `examples/` into `output_directory`. If a file there differs, write nothing."""
    contents = {}
    for path in sorted(paths.get_resource_directory("notebooks").glob("*.ipynb")):
        content = course.export_notebook(path, remove_solutions=remove_solutions)
        contents[output_directory / "notebooks" / path.name] = content
    for name, pattern in (("params", "*.yaml"), ("examples", "*.ipynb")):
        for path in sorted(paths.get_resource_directory(name).glob(pattern)):
            contents[output_directory / name / path.name] = path.read_bytes()
    for target, content in contents.items():
        if target.exists() and target.read_bytes() != content:
            raise InputError(
                f"{target} exists and differs from mrcrepro's copy, so nothing was written. Use a new directory."
            )
    for target, content in contents.items():
        with atomic_write(target) as temporary_path:
            temporary_path.write_bytes(content)
