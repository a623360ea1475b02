from django.db import migrations, models


class Migration(migrations.Migration):  # type: ignore[misc, unused-ignore]
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("held_until", models.BigIntegerField()),
                ("body", models.TextField()),
            ],
            options={"db_table": "forj_outbox", "default_permissions": ()},
        ),
    )
