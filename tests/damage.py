"""Strategies that damage a valid file in one place."""

import copy
import json

from hypothesis import strategies as st

ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        10**30,
        1e999,
        float("nan"),
        "",
        "1",
        "../outside",
        "/etc/passwd",
        "a\0b",
        "\ud800",
        [],
        [[]],
        {},
    ]
)


@st.composite
def damaged_json(draw, content):
    """One value replaced, or one key removed or renamed."""
    root = {"": copy.deepcopy(content)}
    parent, key = root, ""
    while isinstance(child := parent[key], dict | list) and child and draw(st.integers(0, 5)):
        parent, key = child, draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child))))
    change = draw(st.sampled_from(["replace"] * 3 + ["remove", "rename"] * (parent is not root)))
    if change == "replace":
        parent[key] = draw(ODD_VALUES)
    elif (removed := parent.pop(key)) and change == "rename" and isinstance(parent, dict):
        parent[str(draw(ODD_VALUES))] = removed
    return json.dumps(root[""]).encode()


@st.composite
def damaged_bytes(draw, content):
    start = draw(st.integers(0, len(content)))
    return content[:start] + draw(st.binary(max_size=4)) + content[start + draw(st.sampled_from([0, 1, 10**6])) :]
