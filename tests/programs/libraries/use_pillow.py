from PIL import Image, ImageDraw, ImageFilter

image = Image.new("RGB", (200, 100), "navy")
ImageDraw.Draw(image).text((10, 40), "Cordon", fill="white")
for name in ("picture.png", "picture.jpg"):
    image.filter(ImageFilter.GaussianBlur(2)).save(name)
    with Image.open(name) as saved:
        print(saved.format, saved.getextrema())
