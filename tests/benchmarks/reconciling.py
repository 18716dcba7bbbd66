"""Prints the seconds that this Python's ansible-core takes for so many hosts that tasks add, whichever task it is."""

import sys
import time

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader


def main():
    inventory, start = InventoryManager(DataLoader(), parse=False), time.perf_counter()
    groups = [inventory.add_group(name) for name in ("machinist", "cluster", "pool", "backend", "role")]
    for number in range(int(sys.argv[1])):
        for group in groups:
            inventory.add_host(f"worker-{number}", group)
        inventory.reconcile_inventory()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
