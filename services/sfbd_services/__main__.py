"""`python -m sfbd_services`, which is how torchrun starts the command line."""

from sfbd_services.cli import main

main()
