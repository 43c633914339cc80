from django.db import connection, transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from shardq.django import client
from shop.models import Order
from shop.tasks import expire, write_receipt

MOST_IN_AN_ORDER = 10


class OutOfStock(Exception):
    pass


@require_POST
def place_order(request, quantity):
    try:
        with transaction.atomic():
            order = Order.objects.create(email=request.POST.get("email", ""), quantity=quantity)
            receipt = write_receipt.enqueue(order.id)
            expire.options(key=f"order-{order.id}").enqueue(order.id)
            # The rollback takes both tasks back with the order.
            if quantity > MOST_IN_AN_ORDER:
                raise OutOfStock
    except OutOfStock:
        return JsonResponse({"error": "out of stock"}, status=409)
    return JsonResponse({"order": order.id, "receipt": receipt.id}, status=201)


@require_POST
@transaction.atomic
def pay(request, order_id):
    order = get_object_or_404(Order.objects.select_for_update(), id=order_id, status="placed")
    order.status = "paid"
    order.save()
    client.within(connection).cancel(expire.queue, f"order-{order.id}")
    return JsonResponse({"status": order.status})
