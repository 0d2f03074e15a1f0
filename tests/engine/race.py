"""Several writers that ask for a store's lease at the same moment."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ogfcloud import InputError
from ogfcloud.engine.lease import Lease


def count_winners(store, *, rounds, contenders=8):
    """How many held the lease at once, in each round."""
    together = threading.Barrier(contenders, timeout=60)

    def contend(_):
        together.wait()
        try:
            with Lease(store):
                together.wait()
                return True
        except InputError:
            together.wait()
            return False

    with ThreadPoolExecutor(contenders) as pool:
        return [sum(pool.map(contend, range(contenders))) for _ in range(rounds)]
