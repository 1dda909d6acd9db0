"""The versions of a registered model, and which of them is the champion."""

from collections.abc import Mapping

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tabfit.errors import TabfitError
from tabfit.terminal import without_passwords
from tabfit.tracking import tags
from tabfit.tracking.registry import CHAMPION, PREVIOUS, version_with_alias
from tabfit.tracking.store import Store


def version_uri(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def version_of_run(store: Store, name: str, run: Run) -> ModelVersion | None:
    """A run has one, unless its model was refitted since."""
    found = store.client.search_model_versions(f"run_id = '{run.info.run_id}'")
    model_id = run.data.tags[tags.MODEL]
    return next((v for v in found if v.name == name and model_id in str(v.source)), None)


def register(
    store: Store, name: str, run: Run, tagged: Mapping[str, str], text: str
) -> ModelVersion:
    """The run's version, which is made if need be, with these tags and this description."""
    client, model_id = store.client, run.data.tags[tags.MODEL]
    if (version := version_of_run(store, name, run)) is None:
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        location = client.get_logged_model(model_id).artifact_location
        version = client.create_model_version(name, location, run.info.run_id, model_id=model_id)
    for key in version.tags.keys() & {*tags.OF_A_PROMOTION} - tagged.keys():
        client.delete_model_version_tag(name, version.version, key)
    for key, value in tagged.items():
        client.set_model_version_tag(name, version.version, key, without_passwords(value))
    client.update_model_version(name, version.version, without_passwords(text)[:5000])
    return version


def make_champion(store: Store, version: ModelVersion, replaced: ModelVersion | None) -> None:
    """`replaced` is the champion that the decision was about. It gets the alias `previous`."""
    current = version_with_alias(store, version.name)
    if (current and current.version) != (replaced and replaced.version):
        raise TabfitError("Someone has changed the champion meanwhile. Run the command again.")
    store.client.set_registered_model_alias(version.name, CHAMPION, version.version)
    if replaced:
        store.client.set_registered_model_alias(version.name, PREVIOUS, replaced.version)
