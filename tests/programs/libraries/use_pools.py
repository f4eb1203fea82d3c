import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor


def square(number):
    return number * number


def count(total):
    with total.get_lock():
        total.value += 1


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as threads:
        print(sum(threads.map(square, range(100))))
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        with ProcessPoolExecutor(2, context) as processes:
            print(method, sum(processes.map(square, range(100))), flush=True)
        total = context.Value("i", 0)
        worker = context.Process(target=count, args=(total,))
        worker.start()
        worker.join()
        print(total.value, flush=True)
