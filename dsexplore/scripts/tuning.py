"""What `dx.tune_script` returns: a loader's tuning, with the edit written for the line that builds it."""

import ast
import dataclasses
from dataclasses import dataclass

from dsexplore.base.secrets import redact
from dsexplore.loader.profiling.places import statements
from dsexplore.loader.tuning.result import CHEAPER, LoaderTuning
from dsexplore.report.results import EXPORT, Step
from dsexplore.scripts.inside.sites import Site
from dsexplore.search.result import Settings, as_arguments

NEED_WORKERS = ("prefetch_factor", "persistent_workers", "timeout", "multiprocessing_context")  # or DataLoader raises


@dataclass(frozen=True, repr=False, eq=False)
class ScriptTuning(LoaderTuning):
    """`source` is the call of DataLoader at that `line`. It is empty where a library, `built_by`, makes that call."""

    loader: str = ""
    file: str = ""
    line: int = 0
    source: str = ""
    built_by: str = ""

    @classmethod
    def of(cls, tuning: LoaderTuning, name: str, site: Site) -> "ScriptTuning":
        fields = {field.name: getattr(tuning, field.name) for field in dataclasses.fields(tuning)}
        call = None if site.library else _call_at(site)
        if call:
            given = {keyword.arg: redact(ast.unparse(keyword.value)) for keyword in call.keywords}
            if call.args:
                given["dataset"] = redact(ast.unparse(call.args[0]))
            fields["typed"] = {key: given.get(key, text) for key, text in tuning.typed.items()}
        source = redact(ast.unparse(call)) if call else ""
        return cls(**fields, loader=name, file=site.file, line=site.line, source=source, built_by=site.library)

    @property
    def edit(self) -> str:
        """The smallest change and its place, such as "num_workers=4 at train.py:21". Empty where there is none."""
        edit = super().edit
        return edit and f"{edit} at {self.loader}"

    def _edited(self, wrapper: str = "") -> str:
        """The user's call with the best settings, and with its dataset passed through `wrapper`."""
        changes: Settings = self._changes(self.best)
        try:
            call = ast.parse(self.source, mode="eval").body
        except SyntaxError:  # it is not known, or has had a secret
            return f"{wrapper}(dataset), {as_arguments(changes)}".rstrip(", ") if wrapper else as_arguments(changes)
        assert isinstance(call, ast.Call)
        if not self.best.settings["num_workers"]:
            changes = {name: value for name, value in changes.items() if name not in NEED_WORKERS}
            call.keywords = [keyword for keyword in call.keywords if keyword.arg not in NEED_WORKERS]
        keywords = {keyword.arg or str(at): keyword for at, keyword in enumerate(call.keywords)}
        keywords.update({name: ast.keyword(name, ast.Constant(value)) for name, value in changes.items()})
        call.keywords = list(keywords.values())
        if wrapper and call.args:
            call.args[0] = ast.Call(ast.Name(wrapper), [call.args[0]], [])
        elif wrapper and "dataset" in keywords:
            keywords["dataset"].value = ast.Call(ast.Name(wrapper), [keywords["dataset"].value], [])
        return ast.unparse(call)

    def _onward(self, name: str) -> Step:
        return Step("Next, compare the trials:", f"{name}.trials")

    def _next_steps(self, name: str) -> list[Step]:
        if not self.best.ok or not self.edit:
            return super()._next_steps(name)
        place = f"{self.file}, line {self.line}"
        export = Step(f"Get the measured code ({name}.to_code() gives it as text), and put it above that line:", EXPORT)
        if self.mends or (CHEAPER in self.best.settings and not self.kept):
            need = f"each worker also {self.mends}" if self.mends else "the rows are taken at once"
            return [Step(f"In {place}, build the loader so that {need}:", self.call), export]
        caption = f"The edit in {place}"
        if self._changes(self.best).get("persistent_workers"):
            caption += ", if your loop never changes the dataset between epochs"
        if self.built_by == "transformers":
            edit = f"TrainingArguments(..., {as_arguments(self.training_arguments)})"
            caption = f"For the Trainer that runs in {place}"
            edit = f"Trainer(..., args={edit}, train_dataset=cheaper_dataset(...))" if self.kept else edit
        else:
            edit = self._edited("cheaper_dataset" if self.kept else "")
            caption += f", where {self.built_by} builds the loader" if self.built_by else ""
        if any(keyword in self.source for keyword in ("(**", " **")):
            caption += ". Take the same names out of its ** arguments"
        return [Step(f"{caption}:", edit), *([export] if self.kept else [])]


def _call_at(site: Site) -> ast.Call | None:
    """The one call of a loader's class that starts on this line."""
    statement = statements.__wrapped__(site.file).get(site.line)  # the file may have been edited since another tuning
    nodes = ast.walk(statement) if statement else ()
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.lineno == site.line]
    calls = [call for call in calls if ast.unparse(call.func).endswith("Loader")]
    return calls[0] if len(calls) == 1 else None
