"""Overlaps I/O with computation: reading and writing each have a thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from unhaze.pipeline.executor import TileExecutor


def run_overlapped[Item, Input, Result](
    items: Sequence[Item],
    read_input: Callable[[Item], Input],
    compute_result: Callable[[Item, Input], Result],
    write_result: Callable[[Result], None],
    executor: TileExecutor,
) -> None:
    """Pass `items` through three stages in order, with at most one item queued between stages.

    An exception in any stage stops the pipeline, and is raised in the calling thread.

    Args:
        items: The units of work, such as windows.
        read_input: Runs on the reader thread.
        compute_result: Runs on `executor`.
        write_result: Runs on the writer thread.
        executor: Determines how many items are computed concurrently.
    """
    if len(items) == 1:  # nothing to overlap, so no thread is started
        [result] = executor.map_items(lambda item: compute_result(item, read_input(item)), items)
        write_result(result)
        return
    with (
        ThreadPoolExecutor(1, "unhaze-read") as reader,
        ThreadPoolExecutor(1, "unhaze-write") as writer,
    ):
        inputs = reader.map(read_input, items, buffersize=1)
        arguments = zip(items, inputs, strict=True)
        results = executor.map_items(lambda pair: compute_result(*pair), arguments)
        pending_write: Future[None] = writer.submit(lambda: None)
        with closing(results):
            for result in results:
                pending_write.result()
                pending_write = writer.submit(write_result, result)
        pending_write.result()
