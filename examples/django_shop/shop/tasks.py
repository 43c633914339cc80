from datetime import timedelta

import django

from shardq.django import worker
from shop.models import Order, Receipt

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def write_receipt(order_id):
    """A task may run twice, so it makes the receipt only if there is none."""
    order = Order.objects.get(id=order_id)
    text = f"{order.quantity} for {order.email}"
    return Receipt.objects.get_or_create(order=order, defaults={"text": text})[0].text


@worker.task("orders.expire", delay=timedelta(days=3))
def expire(order_id: int) -> None:
    Order.objects.filter(id=order_id, status="placed").update(status="expired")
