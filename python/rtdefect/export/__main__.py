import sys

from rtdefect.cli import main

main(["export", *sys.argv[1:]])
