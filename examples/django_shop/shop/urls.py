from django.urls import path

from shop import views

urlpatterns = [
    path("buy/<int:quantity>", views.place_order),
    path("pay/<int:order_id>", views.pay),
]
