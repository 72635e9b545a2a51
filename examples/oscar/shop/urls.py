from django.apps import apps
from django.urls import include, path

from shop.drop import PlaceOrder

urlpatterns = [
    path("checkout/preview/", PlaceOrder.as_view(preview=True)),
    path("i18n/", include("django.conf.urls.i18n")),
    path("", include(apps.get_app_config("oscar").urls[0])),
]
