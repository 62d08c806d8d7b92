"""Record the public signatures and the command line's options, for later releases to be held to.

Run it once on each release: `python tests/released/write_interface.py COMMIT`. Never rewrite an older record.
"""

import inspect
import json
import sys
from pathlib import Path

import typer.main

import bayesppl as bp
from bayesppl.cli import app


def parameters_of(function):
    """Each parameter as [name, kind, the repr of its default or None]."""
    return [
        [name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def signatures():
    """Every public name and member, with its parameters; None for one that users read and do not call."""
    modules = (bp, bp.plot, bp.distributed)
    things = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    things["Fit.diagnostics"] = type(bp.fit(bp.NaiveBayes(), {"x": ["u", "v"], "y": ["a", "b"]}, "y").diagnostics)
    found = {}
    for name, thing in things.items():
        found[name] = parameters_of(thing) if inspect.isfunction(thing) else None
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            if "Made by" not in thing.__doc__ and name != "Fit.diagnostics":
                found[name] = parameters_of(thing)
            own = [base for base in thing.__mro__ if base.__module__.startswith("bayesppl")]
            for member in sorted({key for base in own for key in [*vars(base), *inspect.get_annotations(base)]}):
                if not member.startswith("_"):
                    value = getattr(thing, member, None)
                    is_method = inspect.isfunction(value) or inspect.ismethod(value)
                    found[f"{name}.{member}"] = parameters_of(value) if is_method else None
    return found


def options():
    """For each command, its arguments in order, and each spelling of an option with how it is given."""
    program = typer.main.get_command(app)
    return {
        name: {
            "arguments": [one.name for one in command.params if one.param_type_name == "argument"],
            "options": {
                flag: {
                    "takes_value": not one.is_flag,
                    "required": one.required,
                    "repeatable": one.multiple,
                    "default": str(one.default),
                }
                for one in command.params
                if one.param_type_name == "option"
                for flag in [*one.opts, *one.secondary_opts]
            },
        }
        for name, command in {"": program, **program.commands}.items()
    }


if __name__ == "__main__":
    for kind, record in (("signatures", signatures()), ("options", options())):
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
        Path(__file__).with_name(f"{sys.argv[1]}-{kind}.json").write_text(f"{{\n{lines}\n}}\n")
