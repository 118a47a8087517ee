"""The program that ssh runs for each prompt. It hands the question to the monitor that started ssh."""

import os
import socket
import sys


def main() -> int:
    kind = os.environ.get("SSH_ASKPASS_PROMPT")
    if kind == "none":  # a notice, such as "touch your key", that wants no answer
        return 0
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(os.environ["EXPMONITOR_ASKPASS"])
        monitor.sendall(os.fsencode(" ".join(sys.argv[1:]) + (" (yes/no)" if kind == "confirm" else "")))
        monitor.shutdown(socket.SHUT_WR)
        answer = monitor.makefile("rb").read()
    sys.stdout.buffer.write(answer)
    return 0 if answer else 1


if __name__ == "__main__":
    raise SystemExit(main())
