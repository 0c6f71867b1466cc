"""`fencepost cache`: show, verify or clear the disk cache."""

import argparse
from collections import Counter

from fencepost.cli.loading import UsageError
from fencepost.compiler.cache.files import File, Store
from fencepost.core.messages.diagnostics import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "verify", "clear"),
        default="show",
        help="verify also removes damaged entries, and exits with 1 if it found any",
    )


def run(options: argparse.Namespace) -> None:
    {"show": _show, "verify": _verify, "clear": _clear}[options.action](Store())


def _entries(store: Store) -> list[File]:
    return [file for file in store.files() if not file.is_temporary]


def size_in_words(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def summary(store: Store) -> str:
    """Returns one line with the cache's folder, mode, number of entries and size."""
    files = _entries(store)
    used = size_in_words(sum(file.size for file in files))
    held = f"{count(len(files), 'entry', 'entries')}, {used} of {size_in_words(store.limit)}"
    return f"{store.folder} ({store.mode}): {held}"


def _kernel_and_target(store: Store, file: File) -> tuple[str, str]:
    """Returns an entry's kernel name and target, or a placeholder if it has none or is damaged."""
    from fencepost.compiler.cache import entries, libraries  # noqa: PLC0415 (they need NumPy)

    try:
        payload = store.check(file.group, file.name)
        if file.name.startswith(libraries.KIND):
            is_launcher = file.name.endswith(libraries.LAUNCHER)
            return ("(launcher)" if is_launcher else "(device library)"), ""
        fields = entries.decode(payload).fields
    except (OSError, ValueError):
        return "(damaged)", ""
    return fields["name"], fields["target"]


def _show(store: Store) -> None:
    print(summary(store))
    counts, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for file in _entries(store):
        counts[key := _kernel_and_target(store, file)] += 1
        sizes[key] += file.size
    for key, number in sorted(counts.items()):
        held = count(number, "entry", "entries")
        print(f"  {key[0]:30} {key[1]:20} {held:>12} {size_in_words(sizes[key]):>12}")


def _verify(store: Store) -> None:
    """Checks every entry, and exits with 1 if any is damaged. A writable cache removes those."""
    files, damaged = _entries(store), 0
    for file in files:
        try:
            store.check(file.group, file.name)
        except FileNotFoundError:  # another process has evicted it
            continue
        except (OSError, ValueError) as error:
            damaged += 1
            print(
                f"damaged: {store.path(file.group, file.name)}: {getattr(error, 'strerror', error)}"
            )
            if store.mode == "on":
                store.remove(file.group, file.name)
    if store.mode == "on":
        store.tidy()
    print(f"{count(len(files), 'entry', 'entries')} checked, {damaged} damaged")
    if damaged:
        raise SystemExit(1)


def _clear(store: Store) -> None:
    files = list(store.files())
    for file in files:
        store.remove(file.group, file.name)
    if left := {file[:2] for file in files} & {file[:2] for file in _entries(store)}:
        raise UsageError(
            f"{count(len(left), 'entry', 'entries')} in {store.folder} cannot be removed"
        )
    print(f"removed {count(len(files), 'entry', 'entries')} from {store.folder}")
