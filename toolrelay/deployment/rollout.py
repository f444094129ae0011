"""`toolrelay deploy`: starts a build beside the old one, follows its trial, drains the loser."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from ..display import count
from ..errors import ToolrelayError
from ..jsontext import digest
from .docker import Container, docker, image_id, last_lines, sole_command
from .fleet import Fleet, Member, Say, without_repeats

_EVERY_SECONDS = 1
# An outage can withdraw a build for a moment. This also gives its alert the time to be sent.
_WITHDRAWN_SECONDS = 15


class _Failed(ToolrelayError):
    """The new build must go."""


class Rollout:
    def __init__(self, fleet: Fleet, say: Say, *, start_seconds: float) -> None:
        self._fleet, self._compose, self._say = fleet, fleet.compose, say
        self._start_seconds = start_seconds
        self._services = [s for s in self._compose.worker_services() if s.is_built and not s.is_off]
        if not self._services:
            raise ToolrelayError("No service here has a `build` and runs `toolrelay worker`.")
        self._hashes = {each.name: self._compose.config_hash(each.name) for each in self._services}
        self._build: str | None = None
        self._old: list[Container] = []
        """What ran before, less what an earlier try at this deploy had started."""
        self._leaving: set[str] = set()
        """The containers that were draining already. A second signal would cut their calls off."""
        self._progress = without_repeats(say)

    def run(self) -> None:
        """Raises if it rolled back. An interruption rolls back too, unless the trial is over."""
        for _ in _ticks():
            with sole_command() as is_sole:
                if is_sole:
                    failure = self._try_out()
                    break
            self._progress("Waiting for another `toolrelay deploy` or `scale` in this folder.")
        self._drain(self._is_new if failure else self._is_old)
        if failure:
            raise ToolrelayError(f"Rolled back, and the earlier workers go on. {failure}")
        self._say(f"Every worker runs build {self._build}.")

    def _try_out(self) -> _Failed | None:
        """When this ends, the loser's workers are draining, and the tags name the winner."""
        self._old = before = self._containers()
        self._leaving = {member.container.id for member in self._members() if member.is_leaving}
        earlier = self._keep_running_images()
        try:
            self._build_images()
            self._start_workers()
            self._follow_trial()
        except BaseException as error:
            self._roll_back(earlier, before)
            if isinstance(error, _Failed):
                return error
            raise
        self._stop(self._is_old)
        return None

    def _keep_running_images(self) -> list[str]:
        """Tag what runs now as `:previous`, so that a rollback can give it its name back."""
        kept = []
        for service in self._services:
            members = self._fleet.staying(service.name)
            if image := members[0].container.image if members else image_id(service.image):
                with suppress(ToolrelayError):  # Docker may have deleted an image in use.
                    docker("tag", image, _previous(service.image))
                    kept.append(service.image)
        return kept

    def _build_images(self) -> None:
        self._say("Building the image.")
        # In turn, or the classic builder makes each layer twice, and later picks either.
        if not all(self._compose.build(service.name) for service in self._services):
            raise _Failed("The image could not be built.")
        images = sorted({service.image for service in self._services})
        ids = sorted({image_id(image) or "" for image in images})
        name = (ids[0].removeprefix("sha256:") if len(ids) == 1 else digest(ids))[:12]
        # New settings make a new build. Under a name that has been active, they would get no trial.
        with_settings = f"{name}-{digest(self._hashes)[:6]}"
        running = self._containers()
        needs_more = any(c.build == with_settings or not self._has_settings(c) for c in running)
        self._build = with_settings if needs_more else name
        # The name goes into the image, so that later containers have it, whoever starts them.
        for image in images:
            named = f"FROM {image}\nENV TOOLRELAY_BUILD={self._build}\n"
            docker("build", "--quiet", "--force-rm", f"--tag={image}", "-", given=named)
        built = set(map(image_id, images))
        self._old = [c for c in self._old if not (c.image in built and self._has_settings(c))]

    def _start_workers(self) -> None:
        for service in self._services:
            members = self._fleet.staying(service.name)
            new = sum(self._is_new(member.container) for member in members)
            if (missing := max(len(members) - new, 1) - new) > 0:
                workers = count(missing, "worker")
                self._say(f"Starting {workers} of build {self._build} in {service.name}.")
                self._compose.add(service.name, missing)
        give_up_at = time.monotonic() + self._start_seconds
        for _ in _ticks():
            starting = [member for member in self._new_members() if not member.worker]
            if not starting:
                return
            crashed = next((each for each in starting if each.container.restarts), None)
            if crashed or time.monotonic() > give_up_at:
                why = "exited" if crashed else f"did not start in {self._start_seconds:g} s"
                log = last_lines((crashed or starting[0]).container)
                raise _Failed(f"A new worker {why}. Its log ends:\n{log}")

    def _follow_trial(self) -> None:
        withdrawn_at = None
        for now in _ticks():
            builds = {build.name: build for build in self._fleet.client.builds()}
            new = self._new_members()
            name = next((each.worker.build for each in new if each.worker), None)
            if (build := builds.get(name or "")) is None:
                raise _Failed(
                    f"The new workers have gone. A log ends:\n{last_lines(new[0].container)}"
                )
            if build.state == "active":
                return
            withdrawn_at = (withdrawn_at or now) if build.state == "withdrawn" else None
            if withdrawn_at is None:
                self._progress(
                    f"Build {name} is on trial. To skip that: toolrelay builds promote {name}"
                )
            elif now - withdrawn_at < _WITHDRAWN_SECONDS:
                self._progress(f"Build {name} is withdrawn, and gets no more calls.")
            else:
                raise _Failed(f"Build {name} was withdrawn. {build.reason}")

    def _roll_back(self, images: list[str], before: list[Container]) -> None:
        self._say("Rolling back.")
        for image in images:
            docker("tag", _previous(image), image)
        # This asks only Docker, since the orchestrator may be what failed. A service keeps the
        # workers that it had, if they are all that it has.
        served = {old.service for old in self._old if old.id not in self._leaving}
        kept = self._leaving | {c.id for c in before if c.service not in served}
        for container in filter(self._is_new, self._containers()):
            if container.id not in kept:
                self._compose.stop(container)

    def _stop(self, is_loser: Callable[[Container], bool]) -> None:
        for member in self._members():
            if is_loser(member.container) and not member.is_leaving:
                self._compose.stop(member.container)

    def _drain(self, is_loser: Callable[[Container], bool]) -> None:
        for _ in _ticks():
            left = [m for m in self._members() if is_loser(m.container) and m.is_leaving]
            if not left:
                return
            calls = sum(member.worker.running for member in left if member.worker)
            workers = count(len(left), "worker")
            self._progress(f"Draining {workers}. Calls still running there: {calls}.")

    def _containers(self) -> list[Container]:
        every = (self._compose.containers(service.name) for service in self._services)
        return [container for some in every for container in some if not container.has_stopped]

    def _members(self) -> list[Member]:
        return [member for each in self._services for member in self._fleet.members(each.name)]

    def _new_members(self) -> list[Member]:
        """Raises unless every service has one."""
        new = [m for m in self._members() if self._is_new(m.container) and not m.is_leaving]
        if without := {s.name for s in self._services} - {m.container.service for m in new}:
            raise _Failed(f"The new workers of {', '.join(sorted(without))} have stopped.")
        return new

    def _has_settings(self, container: Container) -> bool:
        return container.config_hash == self._hashes[container.service]

    def _is_new(self, container: Container) -> bool:
        return not self._is_old(container)

    def _is_old(self, container: Container) -> bool:
        return any(container.id == old.id for old in self._old)


def _previous(image: str) -> str:
    folder, slash, name = image.rpartition("/")
    return f"{folder}{slash}{name.partition(':')[0]}:previous"


def _ticks() -> Iterator[float]:
    while True:
        yield time.monotonic()
        time.sleep(_EVERY_SECONDS)
