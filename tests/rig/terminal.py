"""A terminal program in tmux, typed at and read as a person would."""

import shlex
import subprocess
import time
import uuid

from rig.proxy import wait_for


class Terminal:
    def __init__(self, agent, *command):
        self._agent, self._command = agent, command
        # One each: a server that was told to end still takes a client, and then drops it.
        self._socket = agent.home / uuid.uuid4().hex[:4]

    def __enter__(self):
        size = "-x", "150", "-y", "60"
        session = "new-session", "-d", *size, "-c", self._agent.work, shlex.join(self._command)
        # What a program said as it died stays on the screen, for the failure to show.
        self._tmux(*session, ";", "set-option", "-g", "remain-on-exit", "on")
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J", "-S", "-2000")

    def wait_for(self, text, times=1):
        try:
            wait_for(lambda: " ".join(self.screen.split()).count(text) >= times)
        except TimeoutError:
            raise AssertionError(f"{text!r} never appeared on:\n{self.screen[-4000:]}") from None

    def wait_for_any(self, *texts):
        return wait_for(lambda: next((text for text in texts if text in self.screen), None))

    def wait_until_still(self):
        before = None
        for _ in range(20):
            if before == (before := self.screen):
                return
            time.sleep(1.5)

    def type(self, text):
        self._tmux("send-keys", "-l", text)
        self.wait_for(text)
        time.sleep(0.5)  # An Enter that comes at once is taken as part of a paste.
        self._tmux("send-keys", "Enter")

    def paste(self, text):
        (self._agent.home / "paste").write_text(text)
        self._tmux("load-buffer", self._agent.home / "paste", ";", "paste-buffer", "-p")
        self.press("Enter", after="Pasted")

    def press(self, *keys, after):
        self.wait_for(after)
        for key in keys:
            time.sleep(1)
            self._tmux("send-keys", key)

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-S", self._socket, *arguments]
        done = subprocess.run(command, env=self._agent.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
