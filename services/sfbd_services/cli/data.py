"""Commands for the data owner."""

import typer

app = typer.Typer()
