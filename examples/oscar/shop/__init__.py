"""An ordinary django-oscar shop. All that it adds for Dropgate is drop.py, its URL and one template."""
