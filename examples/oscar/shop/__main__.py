"""Makes the shop's tables, two products and two customers, and then serves it."""

import sys

import django
from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.management import call_command


def create(model: str, **fields: object) -> object:
    return apps.get_model(model).objects.create(**fields)


def seed() -> None:
    create("address.Country", iso_3166_1_a2="DE", printable_name="Germany", is_shipping_country=True)
    kind, partner = create("catalogue.ProductClass", name="Footwear"), create("partner.Partner", name="Warehouse")
    for sku, title, price in [("sneaker", "Limited sneaker", 129), ("socks", "Socks", 9)]:
        product = create("catalogue.Product", title=title, upc=sku, product_class=kind)
        create("partner.StockRecord", product=product, partner=partner, partner_sku=sku, price=price, num_in_stock=100)
    for name in ["ann", "bob"]:
        get_user_model().objects.create_user(name, f"{name}@shop.example", "sneakers")


if __name__ == "__main__":
    django.setup()
    call_command("migrate", verbosity=0)
    seed()
    call_command("runserver", sys.argv[1], use_reloader=False, insecure_serving=True)
