import os

import urllib3
from oscar.apps.checkout.views import PaymentDetailsView
from oscar.apps.payment.exceptions import UnableToTakePayment


class PlaceOrder(PaymentDetailsView):  # type: ignore[misc]
    def handle_payment(self, number: int, total: object, **kwargs: object) -> None:
        buyer, email = self.request.COOKIES.get("dropgate_buyer"), self.request.user.email
        lines = [{"sku": line.product.upc, "quantity": line.quantity} for line in self.request.basket.all_lines()]
        basket = {"reference": str(number), "buyer": buyer, "key": email, "lines": lines}
        url, token = os.environ["DROPGATE_URL"], {"Authorization": f"Bearer {os.environ['DROPGATE_SHOP_TOKEN']}"}
        retry = urllib3.Retry(8, allowed_methods=None, status_forcelist=[503], backoff_factor=0.25)
        if urllib3.request("POST", f"{url}/checkouts", json=basket, headers=token, retries=retry).status != 200:
            raise UnableToTakePayment("You can buy only what you hold in the drop. Please change your basket.")
