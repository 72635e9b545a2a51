"""Makes the shop's tables, three products and two customers, and then serves it."""

import sys
import warnings

import django
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command


def create(model: str, **fields: object) -> object:
    return apps.get_model(model).objects.create(**fields)


def seed() -> None:
    create("address.Country", iso_3166_1_a2="DE", printable_name="Germany", is_shipping_country=True)
    kind, partner = create("catalogue.ProductClass", name="Footwear"), create("partner.Partner", name="Warehouse")
    for sku, title, price in [("sneaker", "Limited sneaker", 129), ("cap", "Limited cap", 39), ("socks", "Socks", 9)]:
        product = create("catalogue.Product", title=title, upc=sku, product_class=kind)
        create("partner.StockRecord", product=product, partner=partner, partner_sku=sku, price=price, num_in_stock=100)
    for name in ["ann", "bob"]:
        get_user_model().objects.create_user(name, f"{name}@shop.example", "sneakers")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "update is not implemented", module="haystack")
    django.setup()
    # The database is new each time, and making its tables directly is much quicker than migrating.
    settings.MIGRATION_MODULES = {app.label: None for app in apps.get_app_configs()}
    call_command("migrate", run_syncdb=True, verbosity=0)
    seed()
    call_command("runserver", sys.argv[1], use_reloader=False, insecure_serving=True)
