"""Option types shared by the commands that read a user's table."""

from typing import Annotated

import typer

TextColumnOption = Annotated[
    str | None,
    typer.Option(
        "--text-column",
        metavar="NAME",
        help="Name of the text column, or its position from 1 in a file without a header. "
        "Common names, such as tweet and text, need no option.",
    ),
]
LabelColumnOption = Annotated[
    str | None,
    typer.Option(
        "--label-column",
        metavar="NAME",
        help="Name of the label column, or its position from 1 in a file without a header. "
        "Common names, such as label, need no option.",
    ),
]
LabelMapOption = Annotated[
    str | None,
    typer.Option(
        "--label-map",
        metavar="JSON",
        help="Label of each value in the label column, such as "
        """'{"-1": "negative", "0": "neutral", "1": "positive"}'.""",
    ),
]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        "--labels",
        metavar="LIST",
        help="The label set, separated by commas, such as hate,abuse,normal. "
        "The sentiment labels need no option.",
    ),
]
