import hashlib

import matplotlib.pyplot as plt

figure, axes = plt.subplots()
axes.plot([1, 4, 9], label="squares, $x^2$")
axes.legend()
figure.canvas.draw()
print(hashlib.sha256(figure.canvas.buffer_rgba()).hexdigest())
figure.savefig("plot.pdf")
plt.close(figure)
