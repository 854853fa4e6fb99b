"""What `dx.tune_loader` returns."""

from dataclasses import dataclass

from dsexplore.base.errors import OptionError
from dsexplore.loader.tuning.workers import WorkerTuning
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.result import Settings, as_arguments


@dataclass(frozen=True, repr=False, eq=False)
class LoaderTuning(WorkerTuning):
    """A tuning whose settings are arguments of DataLoader. `mends` is what each worker of the best has to do first."""

    mends: str = ""
    call: str = "make_loader(dataset)"

    @property
    def edit(self) -> str:
        """The smallest change. Where the arguments alone would change the data, it cannot be pasted as it is."""
        return f"{super().edit} with a worker_init_fn" if self.mends else super().edit

    @property
    def training_arguments(self) -> Settings:
        """The best settings as arguments of `transformers.TrainingArguments`."""
        if self.mends:
            raise OptionError(
                f"These settings keep your data only if each worker {self.mends}, which TrainingArguments cannot say. "
                "Return the loader of tuning.to_code() from your Trainer's get_train_dataloader."
            )
        return {f"dataloader_{name}": value for name, value in self.best.settings.items()}

    def _onward(self, name: str) -> Step:
        return Step("Next, see where its time goes:", "dx.profile_loader(loader).hotspots")

    def _next_steps(self, name: str) -> list[Step]:
        if not self.best.ok or not self.edit:
            return super()._next_steps(name)
        export = f"the measured code in a new cell ({name}.to_code() gives it as text), and call {self.call}:"
        if self.mends:
            return [
                Step(f"The settings alone would change your data: each worker also {self.mends}. Get {export}", EXPORT)
            ]
        caption = "The edit:"
        if self._changes(self.best).get("persistent_workers"):
            caption = "The edit, if your loop never changes the dataset between epochs:"
        trainer = f"TrainingArguments(..., {as_arguments(self.training_arguments)})"
        return [
            Step(caption, self.edit),
            Step("With a Hugging Face Trainer:", trainer),
            Step(f"Or get {export}", EXPORT),
        ]
