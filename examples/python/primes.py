"""Input for compile.py. CPython prints the same, but copies the tuple for each prime that is added."""

from dataclasses import dataclass


@dataclass
class Table:
    name: str
    primes: tuple[int, ...]

    def __del__(self) -> None:
        print("closing", self.name)


def is_prime(n: int, table: Table) -> bool:
    k = 0
    while k < len(table.primes):
        prime = table.primes[k]
        if prime * prime > n:
            return True
        if n % prime == 0:
            return False
        k += 1
    return True


def main() -> None:
    table = Table("primes " + "≤ 10000", (2,))
    n = 3
    while n <= 10000:
        if is_prime(n, table):
            table.primes += (n,)
        n += 2
    print(len(table.primes), "primes, up to", table.primes[len(table.primes) - 1])
    del table
    print("done")


if __name__ == "__main__":
    main()
