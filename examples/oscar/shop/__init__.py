"""An ordinary django-oscar shop. All that it adds for Dropgate is in drop.py and one template."""
