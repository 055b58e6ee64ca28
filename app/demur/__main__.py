"""For launchers that take a module: accelerate launch -m demur halt train DIR"""

from demur.cli.main import main

if __name__ == "__main__":
    main()
