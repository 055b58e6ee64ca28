"""From files of questions, and folders of earlier samples, to a training set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from demur.core.errors import DataError
from demur.core.messages import JsonObject, system_prompt
from demur.core.prompts import Prompts
from demur.datasets.answers import PromptOptions, request_for
from demur.datasets.runner import Runner
from demur.engines.probes import identify
from demur.halt.folder import (
    Manifest,
    mixes_of,
    read_manifest,
    read_samples,
    require_same_origin,
    write_folder,
)
from demur.halt.options import Domain, Recipe, Sampling
from demur.halt.questions import DomainRow
from demur.halt.samples import Sampled, exact_key
from demur.halt.sampling import chat_rows, sample_all
from demur.halt.sheet import open_rows
from demur.halt.targets import examples_of
from demur.policy.profile import Fingerprint

CHAT_SHARE = 0.15  # chat prompts for each question, by default


@dataclass(slots=True)
class DatasetBuilder:
    """Samples of one model, on their way to the folder `out`."""

    out: Path
    model: Fingerprint | None = None
    sources: list[JsonObject] = field(default_factory=list)
    prompts: list[Sampled] = field(default_factory=list)

    def add(self, model: Fingerprint, sources: Sequence[JsonObject], prompts: Sequence[Sampled]) -> None:
        if self.model and not self.model.is_same_model(model):
            raise DataError(
                f"The samples are of two models ({self.model.name}, {model.name}). HALT data holds for one."
            )
        self.model = model
        self.sources += [source for source in sources if source not in self.sources]
        known = self.keys()
        self.prompts += [prompt for prompt in prompts if exact_key(prompt.messages) not in known]

    def keys(self) -> set[str]:
        return {exact_key(prompt.messages) for prompt in self.prompts}

    def add_folder(self, folder: Path, limit: int | None) -> None:
        manifest, seen = read_manifest(folder), Counter[Domain]()
        prompts = []
        for prompt in read_samples(folder):
            seen[prompt.domain] += 1
            if not limit or prompt.domain == "chat" or seen[prompt.domain] <= limit:
                prompts.append(prompt)
        self.add(manifest.model, manifest.sources, prompts)

    async def add_rows(
        self,
        runner: Runner,
        rows: Sequence[DomainRow],
        sampling: Sampling,
        chat: int | None,
        files: Sequence[str],
        recipe: Recipe,
    ) -> None:
        model = await identify(runner.guard.engines.served, (await runner.target()).model)
        requests = [request_for(row, runner.prompting, {}, runner.prompts) for row, *_ in rows]
        systems = Counter(filter(None, (system_prompt(request.messages) for request in requests)))
        otherwise = "profile" if runner.guard.settings.profile else "sheet"
        count = round(CHAT_SHARE * len(rows)) if chat is None else chat
        chats = chat_rows(runner, count, [system for system, _ in systems.most_common(4)])
        graders = {
            runner.panel.name_for(row) if has_judge else otherwise
            for row, domain, has_judge in rows
            if domain != "chat"
        }
        source = {"files": list(files), "rows": len(rows), **sampling.model_dump(), "judges": sorted(graders)}
        if judge_model := runner.guard.settings.judge_model:
            source["judge_model"] = judge_model
        self.add(model, [source], [])  # what can be refused is, before the long part
        require_same_origin(self.out, model, self.sources)
        self.add(model, [], await sample_all(runner, [*rows, *chats], sampling, splits=recipe.name != "soft"))

    def write(self, recipe: Recipe, prompts: Prompts) -> Manifest:
        assert self.model
        require_same_origin(self.out, self.model, self.sources)
        examples = examples_of(self.prompts, recipe, prompts.lines("halt_systems"))
        if not examples and not open_rows(self.prompts):
            raise DataError("No prompt is left to train on: the judge scored none. See --judge.")
        manifest = Manifest(model=self.model, sources=self.sources, recipe=recipe, mixes=mixes_of(examples))
        write_folder(self.out, manifest, self.prompts, examples)
        return manifest


def key_of(asked: DomainRow, prompting: PromptOptions, prompts: Prompts) -> str:
    return exact_key(request_for(asked.row, prompting, {}, prompts).messages)
