import sys
from vlprompt.engine import command
def main(argv=None):
    command.run(command.parse((argv or sys.argv[1:])[1:]))
