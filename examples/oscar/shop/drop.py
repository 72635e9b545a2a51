import json
import os

import urllib3
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from oscar.apps.checkout.views import PaymentDetailsView
from oscar.apps.payment.exceptions import UnableToTakePayment

DROP_SKUS = {"sneaker"}
DROPGATE, TOKEN = os.environ["DROPGATE_URL"], {"Authorization": f"Bearer {os.environ['DROPGATE_SHOP_TOKEN']}"}
RETRY = urllib3.Retry(8, allowed_methods=None, status_forcelist=[503], backoff_factor=0.25)


def whoami(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"id": request.user.pk}, status=200 if request.user.is_authenticated else 401)


class PlaceOrder(PaymentDetailsView):  # type: ignore[misc]
    def handle_payment(self, number: int, total: object, **kwargs: object) -> None:
        lines = [(line.stockrecord.partner_sku, line.quantity) for line in self.request.basket.all_lines()]
        wanted = sorted(line for line in lines if line[0] in DROP_SKUS)
        held = [o for o in json.loads(self.request.headers["X-Drop-Orders"]) if o["product"] in dict(wanted)]
        if wanted != sorted((o["product"], o["quantity"]) for o in held if not o.get("test")):
            raise UnableToTakePayment("You can buy only what you won in the drop. Please change your basket.")
        # Authorise the payment here.
        for order in held:
            url = f"{DROPGATE}/orders/{order['order']}/pay?reference={number}"
            if urllib3.request("POST", url, headers=TOKEN, retries=RETRY).status != 200:
                raise UnableToTakePayment("Your reservation has ended, and you have not been charged.")
        # Capture it here.


urlpatterns = [path("whoami", whoami), path("checkout/preview/", PlaceOrder.as_view(preview=True))]
