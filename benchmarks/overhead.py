"""What the driver and the scheduler spend on a task that does nothing."""

import tempfile
import time

from ogfcloud.runtime.cluster import connect
from ogfcloud.runtime.progress import Progress
from ogfcloud.runtime.records import Record
from ogfcloud.runtime.runner import Runner
from ogfcloud.runtime.store import Store
from ogfcloud.runtime.tasks import task


def nothing(store: Store, number: int) -> Record:
    return {"number": number}


def main(quick: bool = False) -> None:
    count = 200 if quick else 1000
    with tempfile.TemporaryDirectory() as folder, connect("local", 2, Store(folder)) as client:
        runner = Runner(Store(folder), Progress(Store(folder), show=False), lambda: client)
        start = time.process_time()
        runner.compute("nothing", [task(nothing, number) for number in range(count)])
        print(f"{1000 * (time.process_time() - start) / count:.1f} ms of one core a task")


if __name__ == "__main__":
    main()
