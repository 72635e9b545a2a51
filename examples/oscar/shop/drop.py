import json
import os
from typing import Any

import urllib3
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from oscar.apps.checkout.views import PaymentDetailsView
from oscar.apps.payment.exceptions import UnableToTakePayment

SKU = "sneaker"
DROPGATE, TOKEN = os.environ["DROPGATE_URL"], {"Authorization": f"Bearer {os.environ['DROPGATE_SHOP_TOKEN']}"}
RETRY = urllib3.Retry(8, allowed_methods=None, status_forcelist=[503], backoff_factor=0.25)


def whoami(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"id": request.user.pk}, status=200 if request.user.is_authenticated else 401)


class PlaceOrder(PaymentDetailsView):  # type: ignore[misc]
    def generate_order_number(self, basket: Any) -> Any:
        self.wanted = sum(line.quantity for line in basket.all_lines() if line.stockrecord.partner_sku == SKU)
        held = [o for o in json.loads(self.request.headers["X-Drop-Orders"]) if not o.get("test")]
        self.won = next((o["order"] for o in held if (o["product"], o["quantity"]) == (SKU, self.wanted)), None)
        return self.won or super().generate_order_number(basket)

    def handle_payment(self, number: Any, total: Any, **kwargs: Any) -> None:
        if self.wanted and not self.won:
            raise UnableToTakePayment("You can buy only what you won in the drop. Please change your basket.")
        # Authorise the payment here.
        url = f"{DROPGATE}/orders/{self.won}/pay"
        if self.won and urllib3.request("POST", url, headers=TOKEN, retries=RETRY).status != 200:
            raise UnableToTakePayment("Your reservation has ended, and you have not been charged.")
        # Capture it here.


urlpatterns = [path("whoami", whoami), path("checkout/preview/", PlaceOrder.as_view(preview=True))]
