"""A folder's metadata.yaml. It has no frames; its result describes the results beside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from runtime.errors import FrameError
from runtime.media.interface import Change, Incomplete, SourceFrame, explained
from runtime.media.recordings.opening import open_storage
from runtime.media.recordings.statuses import status_type
from runtime.ros_images import restored_topic
from runtime.ros_status import status_topic


class Metadata:
    result_suffix = ".yaml"

    def __init__(self, path: Path, topics: Sequence[str]) -> None:
        self.path, self.topics = path, tuple(topics)
        #: The result of each of the recording's files that has one, whole or not, by that file's name.
        self.results: Mapping[str, Path] = {}

    def __len__(self) -> int:
        return 0

    def name(self, index: int) -> str:
        return self.path.name

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return iter(())

    def rewrite(self, target: Path, change: Change) -> list[str]:
        """It lists what is there, so that the folder opens even if a file is missing or damaged."""
        yaml = YAML(typ="safe")
        yaml.default_flow_style = False
        with explained(self.path):
            whole = yaml.load(self.path)
            content = whole["rosbag2_bagfile_information"]
            names = [Path(name).name for name in content["relative_file_paths"]]
            self._describe_results(content)
        faults = [fault for fault in map(self._fault_of, names) if fault]
        if not content["relative_file_paths"]:
            raise FrameError("; ".join(faults) or "it lists no files")
        yaml.dump(whole, target)
        if faults:
            raise Incomplete("; ".join(faults), 0)
        return []

    def _fault_of(self, name: str) -> str | None:
        if not self.path.with_name(name).exists():
            return f"it lists {name}, which is missing"
        if name not in self.results:
            return f"it lists {name}, which has no result"
        return None if self.results[name].name == name else f"it lists {name}, whose result is not whole"

    def _describe_results(self, content: dict[str, Any]) -> None:
        def renamed(listed: str) -> str:
            return str(Path(listed).with_name(self.results[Path(listed).name].name))

        paths = [path for path in content["relative_file_paths"] if Path(path).name in self.results]
        counts = {Path(x).name: open_storage(self.results[Path(x).name]).message_counts() for x in paths}
        content["relative_file_paths"] = list(map(renamed, paths))
        if "files" in content:
            content["files"] = [
                {**file, "path": renamed(file["path"]), "message_count": counts[Path(file["path"]).name].total()}
                for file in content["files"]
                if Path(file["path"]).name in counts
            ]
        totals = sum(counts.values(), Counter[str]())
        content["message_count"] = totals.total()
        listed = content["topics_with_message_count"]
        cameras = [entry for entry in listed if entry["topic_metadata"]["name"] in self.topics]
        listed += [*map(_restored_entry, cameras), *map(_status_entry, cameras)]
        for entry in listed:
            entry["message_count"] = totals.pop(entry["topic_metadata"]["name"], 0)


def _restored_entry(camera: dict[str, Any]) -> dict[str, Any]:
    entry = deepcopy(camera)
    entry["topic_metadata"]["name"] = restored_topic(camera["topic_metadata"]["name"])
    return entry


def _status_entry(camera: dict[str, Any]) -> dict[str, Any]:
    """It has the keys of the camera's entry, which depend on the version of rosbag2."""
    entry = deepcopy(camera)
    topic = entry["topic_metadata"]
    message_type = status_type(topic["serialization_format"])
    topic.update(name=status_topic(topic["name"]), type=message_type.name, serialization_format=message_type.encoding)
    if "type_description_hash" in topic:
        topic["type_description_hash"] = message_type.digest
    if "offered_qos_profiles" in topic:  # With none, it is played with the default QoS, as the node's is.
        topic["offered_qos_profiles"] = [] if isinstance(topic["offered_qos_profiles"], list) else ""
    return entry
