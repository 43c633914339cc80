from django.db import models


class Order(models.Model):
    email = models.EmailField()
    quantity = models.PositiveIntegerField()
    status = models.CharField(max_length=10, default="placed")


class Receipt(models.Model):
    order = models.OneToOneField(Order, models.CASCADE)
    text = models.TextField()
