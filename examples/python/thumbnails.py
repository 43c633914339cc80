"""Fan-out and fan-in: a thumbnail of each image, and then one archive of them all.

Start `shardq dev`, then: python thumbnails.py
"""

import threading

import shardq

worker = shardq.Worker()


@worker.task("album.thumbnail", concurrency=100)
async def thumbnail(image: str) -> str:
    return image.replace(".jpg", ".small.jpg")


@worker.task("album.archive")
def archive(files: list[str]) -> str:
    return f"album.zip has {len(files)} thumbnails, from {files[0]} to {files[-1]}"


@worker.workflow("album")
async def album(flow: shardq.Flow, images: list[str]) -> str:
    thumbnails = await flow.map(thumbnail, images)
    return await flow.run(archive, thumbnails)


if __name__ == "__main__":
    threading.Thread(target=worker.run).start()
    try:
        print(album.enqueue([f"{number}.jpg" for number in range(1, 501)]).result())
    finally:
        worker.stop()
