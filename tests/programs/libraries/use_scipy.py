from scipy import integrate, optimize, sparse, stats

print(
    round(integrate.quad(stats.norm.pdf, -1, 1)[0], 6), optimize.minimize(optimize.rosen, [0, 0]).x.round(3)
)
print((sparse.eye(50).tocsr() * 3).sum())
