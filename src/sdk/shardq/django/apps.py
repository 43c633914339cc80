from django.apps import AppConfig
from django.core import checks


class ShardqConfig(AppConfig):
    name = "shardq.django"
    label = "shardq"

    def ready(self) -> None:
        from shardq.django._settings import check_settings

        checks.register(check_settings)
