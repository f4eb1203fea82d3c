from sklearn import cluster, datasets, ensemble, model_selection

flowers, kinds = datasets.load_iris(return_X_y=True)
forest = ensemble.RandomForestClassifier(10, random_state=0)
print(model_selection.cross_val_score(forest, flowers, kinds, cv=3).round(2))
print(round(cluster.KMeans(3, n_init=2, random_state=0).fit(flowers).inertia_, 1))
