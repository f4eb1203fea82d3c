"""Checks events against OCSF's own source files, which are not JSON Schema."""

import json
import re

BASIC_TYPES = {
    "string_t": str,
    "integer_t": int,
    "long_t": int,
    "float_t": float,
    "boolean_t": bool,
    "json_t": object,
}


def merged(base, more):
    result = dict(base)
    for key, value in more.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict) and key != "constraints"
        result[key] = merged(base[key], value) if both else value
    return result


class OcsfSchema:
    def __init__(self, folder):
        self.folder = folder
        self.dictionary = self.load("dictionary.json")
        self.events = {event["name"]: event for event in map(self.load, folder.glob("events/**/*.json"))}
        self.objects = {item["name"]: item for item in map(self.load, folder.glob("objects/*.json"))}
        categories = self.load("categories.json")["attributes"]
        self.classes = {0: "base_event"}
        for name, event in self.events.items():
            category = self.resolve(self.events, name, ()).get("category")
            if "uid" in event and category in categories:
                self.classes[categories[category]["uid"] * 1000 + event["uid"]] = name

    def load(self, path):
        return json.loads((self.folder / path).read_text())

    def resolve(self, family, name, profiles):
        """A definition with its ancestors, and with the attributes of the profiles named."""
        own = family[name]
        attributes = dict(own.get("attributes", {}))
        for profile in map(self.load, attributes.pop("$include", [])):
            if profile["name"] in profiles:
                attributes = merged(profile["attributes"], attributes)
        parent = self.resolve(family, own["extends"], profiles) if own.get("extends") in family else {}
        return merged(parent, {**own, "attributes": attributes})

    def problems(self, event):
        profiles = event["metadata"].get("profiles", [])
        definition = self.resolve(self.events, self.classes[event["class_uid"]], profiles)
        # The schema's compiler works these three out, so the source files do not list their values.
        derived = {"class_uid": event["class_uid"], "category_uid": event["class_uid"] // 1000}
        derived["type_uid"] = event["class_uid"] * 100 + event["activity_id"]
        for name, value in derived.items():
            definition["attributes"][name] = {"requirement": "required", "enum": {str(value): {}}}
        found = list(self.object_problems(event, definition, profiles, ""))
        if event["metadata"]["version"] != self.load("version.json")["version"]:
            found.append("metadata.version is another")
        return found

    def object_problems(self, value, definition, profiles, path):
        attributes = definition["attributes"]
        for name, attribute in attributes.items():
            if attribute.get("requirement") == "required" and name not in value:
                yield f"{path}{name} is missing"
        for rule, names in definition.get("constraints", {}).items():
            present = sum(name in value for name in names)
            if present == 0 or (rule == "just_one" and present > 1):
                yield f"{path} needs {rule} of {names}"
        for name, item in value.items():
            if name not in attributes:
                yield f"{path}{name} is unknown"
                continue
            attribute = merged(self.dictionary["attributes"][name], attributes[name])
            if attribute.get("is_array", False) != isinstance(item, list):
                yield f"{path}{name} has the wrong shape"
            for element in item if isinstance(item, list) else [item]:
                yield from self.value_problems(element, attribute, profiles, path + name)

    def value_problems(self, value, attribute, profiles, path):
        kind = attribute["type"]
        limits = self.dictionary["types"]["attributes"].get(kind)
        if not isinstance(value, BASIC_TYPES[limits.get("type", kind)] if limits else dict):
            yield f"{path} is not a {kind}"
        elif not limits:
            if kind != "object":
                yield from self.object_problems(
                    value, self.resolve(self.objects, kind, profiles), profiles, path + "."
                )
        elif (
            ("enum" in attribute and str(value) not in attribute["enum"])
            or ("regex" in limits and not re.match(limits["regex"], value))
            or ("max_len" in limits and len(value) > limits["max_len"])
            or ("range" in limits and not limits["range"][0] <= value <= limits["range"][1])
        ):
            yield f"{path} cannot be {value!r}"
