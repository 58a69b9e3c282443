"""A module's public names as lines of text: the name, then any positional parameters in order, then *, then others."""

import ast
import importlib
import inspect
from pathlib import Path


def describe(name, value):
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):  # a constant, a property or an exception
        return name
    words = [one.name + "=" * (one.default is not one.empty) for one in parameters]
    positional = [word for word, one in zip(words, parameters, strict=True) if one.kind == one.POSITIONAL_OR_KEYWORD]
    named = [word for word, one in zip(words, parameters, strict=True) if one.kind == one.KEYWORD_ONLY]
    if positional[:1] in (["self"], ["agent"]) and name.partition(":")[2].count("."):
        del positional[0]
    return " ".join([name, *positional, "*", *named])


def describe_module(module_name):
    module = importlib.import_module(module_name)
    for node in ast.parse(Path(module.__file__).read_text()).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        name = getattr(node, "name", getattr(target, "id", "_"))
        methods = [part.name for part in getattr(node, "body", ()) if isinstance(part, ast.FunctionDef)]
        for path in [[name]] + [[name, method] for method in methods if isinstance(node, ast.ClassDef)]:
            if not any(part.startswith("_") for part in path):
                yield describe(f"{module_name}:{'.'.join(path)}", look_up(module, path))


def look_up(value, path):
    for part in path:
        value = getattr(value, part)
    return value
