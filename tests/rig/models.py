"""What the stand-in model does. It knows only what is in the request, as a real one does."""

import re
import zlib
from dataclasses import dataclass, field

from rig import samples
from rig.formats import Step

PROMPT = "Read every part and report. Codeword: PELICAN."
FINISHED = "ALL PARTS READ"
HANDLE = r"ctxguard-recall:[A-Za-z0-9.-]+"
FACT = re.compile(r"FACT-\d+-\d+-[0-9a-f]{6}")


def fact(step, n=0):
    return f"FACT-{step}-{n}-{zlib.crc32(f'{step}-{n}'.encode()):08x}"[:-2]


def with_fact(text, step, n=0):
    """The fact goes in the very middle, among lines like it, so that it does not stand out."""
    lines = text.split("\n")
    lines[7::15] = [f"{line}\nFACT-0" for line in lines[7::15]]
    lines.insert(len(lines) // 2, fact(step, n))
    return "\n".join(lines)


def shell(call, command):
    if "exec_command" in call.tools:
        return "exec_command", {"cmd": command, "login": False}
    if "run_commands" in call.tools:
        return "run_commands", {"commands": [command]}
    name = next(name for name in ("Bash", "run_shell_command", "bash") if name in call.tools)
    described = "description" in call.parameters_of(name)
    return name, {"command": command} | ({"description": "Read a part"} if described else {})


def view(call, path):
    name = next(name for name in ("view_image", "Read", "read", "read_file") if name in call.tools)
    key = next(key for key in ("path", "file_path", "filePath") if key in call.parameters_of(name))
    return name, {key: str(path)}


def write(call, path, text):
    if "write_file" in call.tools:
        return "write_file", {"file_path": str(path), "content": text}
    return "write_stdin", {"session_id": 1, "chars": text}


@dataclass
class Task:
    """Reads files, a batch a step. Its only memory is its context, and the summary it writes."""

    batches: list[list[int]]
    """The size in tokens of each file of each step."""
    images: int = 0
    """Screenshots that it looks at in each step."""
    image_side: int = 300
    reasoning: int = 0
    chatter: int = 0
    """Tokens that it writes in each step."""
    summary_tokens: int = 200
    summary: str = "good"
    """good, blank, or vague: without the task."""
    writes: str = ""
    """What it puts in a call's arguments at each step."""
    files: list = field(default_factory=list)
    """The contents of PDFs that it reads in its first step."""
    wants: int = 0
    """A step whose fact it needs at the end. It uses a handle if that is out of sight."""
    ending: tuple = ()
    """A call with which it has to end."""

    def prepare(self, directory):
        self._directory = directory
        for n, content in enumerate(self.files):
            (directory / f"{n}.pdf").write_bytes(content)
        for step, batch in enumerate(self.batches, 1):
            for n, tokens in enumerate(batch):
                text = with_fact(samples.logs(tokens, f"{step}-{n}"), step, n)
                (directory / f"{step}-{n}.log").write_text(text)
            for n in range(self.images):
                png = samples.noise(self.image_side, f"{step}-{n}")
                (directory / f"{step}-{n}.png").write_bytes(png)

    @property
    def done(self):
        """Whether every file was really read."""
        read = self._directory / "read.txt"
        files = {path.name for path in self._directory.glob("*.log")}
        return set(read.read_text().split() if read.exists() else ()) == files

    def __call__(self, call):
        step = max(map(int, re.findall(r"step (\d+) is done", call.text)), default=0)
        knows_task = "PELICAN" in call.text
        if call.is_compaction:
            task = "Codeword: PELICAN. " * (knows_task and self.summary != "vague")
            progress = f"Step by step: step {step} is done."
            blank = self.summary == "blank"
            return (
                Step(reasoning=50)
                if blank
                else _summary(call, task + progress, self.summary_tokens)
            )
        if "stuck in an unproductive loop" in call.text[:200]:  # Gemini CLI asks every so often.
            return Step(
                '{"unproductive_state_analysis": "No.", "unproductive_state_confidence": 0}'
            )
        if not call.tools:
            return Step("A title")
        if not knows_task:
            return Step("I have lost the task.")
        if step >= len(self.batches):
            if self.wants and not re.search(fact(self.wants), call.text):
                return self._recall(call)
            return Step(FINISHED, [self.ending] if self.ending else [])
        names = [f"{step + 1}-{n}.log" for n in range(len(self.batches[step]))]
        commands = [
            f"cat {f}; echo {f} >> read.txt; echo step $(({step}+1)) is done" for f in names
        ]
        looks = [view(call, self._directory / f"{step + 1}-{n}.png") for n in range(self.images)]
        looks += [view(call, path) for path in sorted(self._directory.glob("*.pdf")) if not step]
        if self.writes:
            looks.append(write(call, self._directory / f"{step}.md", self.writes))
        text = samples.prose(self.chatter, step) if self.chatter else ""
        return Step(text, [*looks, *(shell(call, c) for c in commands)], self.reasoning)

    def _recall(self, call):
        """Pages through a cut output from its marker, or else searches the fold."""
        output = call.text.partition(f"step {self.wants} is done")
        if pages := re.findall(rf"next page is `echo ({HANDLE})", call.text):
            return Step(calls=[shell(call, f"echo {pages[-1]}")])
        if "ctxguard quotes" in call.text or not (handles := re.findall(HANDLE, output[0])):
            return Step("I cannot get it back.")
        asked = handles[-1] if output[1] else f"{handles[0]} FACT-{self.wants}-0"
        return Step(calls=[shell(call, f"echo {asked}")])


def _summary(call, facts, tokens):
    tag = "state_snapshot" if "<state_snapshot>" in call.text else "summary"
    return Step(f"<{tag}>{facts} {samples.prose(tokens)}</{tag}>")


def delegator(call):
    """Fills 30,000 tokens, then hands a small job to a subagent, then finishes."""
    if not call.tools:
        return Step("A title")
    if "SUBTASK" in call.last_user_text:
        return Step("The subagent is back.")
    if "The subagent is back." in call.text:
        return Step(FINISHED)
    tool, kind = ("Agent", "general-purpose") if "Agent" in call.tools else ("task", "general")
    job = {"description": "A job", "prompt": "SUBTASK", "subagent_type": kind}
    job |= {"run_in_background": False} if tool == "Agent" else {}
    return Step(samples.prose(30_000), calls=[(tool, job)])


def talker(call):
    """Answers "say N" with N tokens, and a compaction with a short summary."""
    if call.is_compaction:
        return _summary(call, "A conversation.", 50)
    if not call.tools and "title" in call.text.lower():
        return Step("A title")
    asked = re.findall(r"say (\d+)", call.last_user_text)
    return Step(
        f"{samples.prose(int(asked[-1]), len(call.items))} THE END" if asked else "Carrying on."
    )


def runs_once(command):
    """A model that has one command run, and is then done."""

    def model(call):
        if not call.tools or "ran 42" in call.text:
            return Step(FINISHED)
        return Step("", [shell(call, f"{command}; echo ran $((6*7))")])

    return model
