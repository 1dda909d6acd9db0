"""`tabfit export`."""

from argparse import Namespace

from tabfit.cli.predict import check_output
from tabfit.errors import TabfitError, listing
from tabfit.files import replacing
from tabfit.onnx_export.model import to_onnx
from tabfit.settings.project import MODEL, project_folder
from tabfit.terminal import note
from tabfit.tracking.references import load


def export(arguments: Namespace) -> None:
    output = arguments.onnx
    if output.exists() and not output.is_file():
        raise TabfitError(f"{output} is no regular file. Give a name such as model.onnx.")
    check_output(output, None, arguments.model or str(project_folder() / MODEL))
    if output.exists() and output.suffix.lower() != ".onnx":
        raise TabfitError(f"The export would replace {output}. Give a name such as model.onnx.")
    predictor = load(arguments.model)
    if arguments.level and not predictor.level(arguments.level):
        raise TabfitError("This model has no intervals (split.by=none). Leave out --level.")
    model = to_onnx(predictor, arguments.level)
    with replacing(output.resolve()) as draft:
        draft.write_bytes(model.SerializeToString())
    inputs = (f"  {given.name}: {given.doc_string}" for given in model.graph.input)
    outputs = listing(result.name for result in model.graph.output)
    note(f"Wrote {output}, with the outputs {outputs} and the inputs", *inputs)
