"""Installs one package of conda-forge into a folder. Usage: conda_create.py FOLDER SPEC"""
import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(folder: str, spec: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=folder, show_progress=False)


asyncio.run(create(*sys.argv[1:]))
