"""`tabfit promote`."""

import shlex
from argparse import Namespace
from pathlib import Path

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

import tabfit
from tabfit.cli.runs import project_store
from tabfit.errors import TabfitError
from tabfit.promotion import Declined, NoBetter
from tabfit.promotion.judging import Findings, judge
from tabfit.terminal import note, say
from tabfit.tracking import registry, tags
from tabfit.tracking.ranking import metric_key
from tabfit.tracking.store import Store, unless_absent
from tabfit.tracking.versions import make_champion, register, version_of_run, version_uri


def promote(arguments: Namespace) -> None:
    store, reference = project_store(), arguments.run
    if reference and (version := registry.find_version(store, reference)):
        _roll_back(store, version)
        return
    run = registry.find_run(store, reference or "latest")
    name, run_id = registry.name_of_run(store, run), run.info.run_id
    champion, version = registry.version_with_alias(store, name), version_of_run(store, name, run)
    if champion and version and str(version.version) == str(champion.version):
        say(f"{run.info.run_name} (run {run_id}) is the champion already, {version_uri(version)}.")
        return
    if version and tags.ROLLED_BACK in version.tags and not (reference or arguments.force):
        raise TabfitError(
            f"Not promoted: the newest work is {version_uri(version)}, which was rolled back."
        )
    tabfit.load(run_id)  # A champion that works is never given up for one that does not.
    try:
        findings, tagged = _judged(store, run, champion, arguments.on, arguments.force)
    except Declined as reason:
        if not (arguments.if_better and isinstance(reason, NoBetter)):
            raise TabfitError(f"Not promoted: {reason} --force promotes it all the same.") from None
        say(f"The champion stays: {reason}")
        return
    with store.writing():
        version = register(store, name, run, tagged, "\n\n".join(findings.lines))
        make_champion(store, version, champion)
    say(
        f"{run.info.run_name} (run {run_id}) is now models:/{name}@champion, version "
        f"{version.version}. Use it with --model champion."
    )
    if champion:
        say(f"To roll back: tabfit promote {shlex.quote(version_uri(champion))}")
    if warning := run.data.tags.get(tags.WARNING):
        note(f"Warning: {warning}")
    if run.data.tags.get(tags.REFITTED) == "false":
        note(
            f"It has not seen the newest rows. `tabfit adopt {run_id[:8]}` and `dvc repro` "
            "refit it."
        )


def _judged(
    store: Store, run: Run, champion: ModelVersion | None, file: Path | None, is_forced: bool
) -> tuple[Findings, dict[str, str]]:
    """The findings, which are printed, and the same as tags for the version."""
    findings = Findings()
    tagged = {key: run.data.tags[key] for key in (tags.LEAK, tags.WARNING) if key in run.data.tags}
    try:
        judge(store, run, _run_of(store, champion) if champion else None, file, findings)
    except Declined as reason:
        if not is_forced:
            raise
        tagged[tags.FORCED] = str(reason)
        findings.lines.append(f"Forced, although {reason}")
    finally:
        say(*findings.lines)
    tagged[tags.COMPARED_WITH] = version_uri(champion) if champion else "no champion"
    if found := findings.difference:
        tagged |= {
            tags.COMPARED_ON: findings.rows,
            tags.METRIC: metric_key(run),
            tags.ERRORS: f"{found.challenger:.6g} against {found.champion:.6g}",
            tags.DIFFERENCE: found.describe(),
        }
    return findings, tagged


def _run_of(store: Store, champion: ModelVersion) -> Run:
    """Even a deleted one, or tidying up would turn the comparison off."""
    with unless_absent():
        if tags.MODEL in (run := store.client.get_run(champion.run_id or "none")).data.tags:
            return run
    raise Declined(
        f"the champion, {version_uri(champion)}, has no run of tabfit's to compare with."
    )


def _roll_back(store: Store, version: ModelVersion) -> None:
    """Nothing is compared: a version has been the champion before, and the user knows why."""
    uri, champion = version_uri(version), registry.version_with_alias(store, version.name)
    if champion and str(champion.version) == str(version.version):
        say(f"{uri} is the champion already.")
        return
    model = tabfit.load(uri)
    with store.writing():
        make_champion(store, version, champion)
        if champion and int(champion.version) > int(version.version):
            store.client.set_model_version_tag(
                version.name, champion.version, tags.ROLLED_BACK, uri
            )
        if tags.ROLLED_BACK in version.tags:
            store.client.delete_model_version_tag(version.name, version.version, tags.ROLLED_BACK)
    say(f"{uri} ({model.spec.run_name}) is the champion again.")
