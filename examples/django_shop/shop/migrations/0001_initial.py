from django.db import migrations, models


def primary_key():
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", primary_key()),
                ("email", models.EmailField(max_length=254)),
                ("quantity", models.PositiveIntegerField()),
                ("status", models.CharField(default="placed", max_length=10)),
            ],
        ),
        migrations.CreateModel(
            "Receipt",
            [
                ("id", primary_key()),
                ("text", models.TextField()),
                ("order", models.OneToOneField("shop.Order", models.CASCADE)),
            ],
        ),
    )
