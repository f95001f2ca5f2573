import gc


def run() -> int:
    # A large wheel is many objects that all live to the end, so searching them for cycles only costs time.
    gc.set_threshold(200_000)
    from felloe.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())
